from django.db import models


class Order(models.Model):
    partner = models.CharField(
        max_length=20, choices=[("acme", "Acme"), ("globex", "Globex"), ("initech", "Initech")]
    )
    total = models.DecimalField(max_digits=10, decimal_places=2)
    placed_at = models.DateTimeField(auto_now_add=True)


class Shipment(models.Model):
    order = models.OneToOneField(Order, models.CASCADE, primary_key=True)
    status = models.CharField(
        max_length=20,
        choices=[("packed", "Packed"), ("shipped", "Shipped"), ("delivered", "Delivered")],
    )
